"""Which nodes power themselves off when they have lost their controller."""

from slurmhelper.config.settings import Settings

DEFAULT_WAIT = 3600.0


def ending_nodes(settings: Settings, name: str) -> list[str]:
    """Returns the nodes of that nodeset for which `end_without_controller` holds."""
    nodeset = settings.nodesets[name]
    nodes = list(nodeset.node_names(name))
    if nodeset.end_without_controller == "never" or settings.is_local(nodeset):
        return []
    if nodeset.end_without_controller:
        return nodes
    # By default, only the nodes that the daemon would have deleted for being idle.
    saves = any(settings.providers[each.provider].power_off_ends_bill for each in nodeset.capacity)
    return nodes[nodeset.static_node_count :] if saves and nodeset.idle_timeout != "never" else []
