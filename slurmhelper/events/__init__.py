"""The event envelope and the MQTT publisher."""
