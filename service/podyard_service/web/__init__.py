"""What `serve --http` serves: probes, metrics and the dashboard."""
