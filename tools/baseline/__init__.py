"""What each release leaves behind for later ones to stay compatible with: `make baseline`."""
