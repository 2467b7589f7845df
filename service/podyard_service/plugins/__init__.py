"""The built-in plugins, one to a file, under kube-scheduler's names, and their shared parts.

`config.plugin_table` lists them. `engine.framework.interface` says what a plugin is.
"""
