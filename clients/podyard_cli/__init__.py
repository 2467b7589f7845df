"""The `podyard` command. Its flags are public; these modules are not."""
