from pilotage.framework import NodeInfo, Pod, Reject, filter_plugin


@filter_plugin
def team_nodes(pod: Pod, node: NodeInfo) -> Reject | None:
    """Keeps a node with the label team=NAME for the namespace NAME."""
    if node.labels.get("team", pod.namespace) != pod.namespace:
        return Reject("node(s) belonged to another team", unresolvable=True)
    return None
