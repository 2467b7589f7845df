"""An agent's side of the Subscribe protocol, behind `podyard.agent`."""
