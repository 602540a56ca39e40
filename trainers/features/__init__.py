"""From pairs and their cached vectors to a feature matrix."""
