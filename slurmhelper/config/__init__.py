"""The YAML file, as typed and frozen settings."""
