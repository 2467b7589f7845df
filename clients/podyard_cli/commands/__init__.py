"""The commands. None loads the server, the agent, Rich or YAML until it needs them."""
