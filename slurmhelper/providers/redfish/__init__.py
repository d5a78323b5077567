"""The `redfish` provider: an instance is a server that is switched on."""
