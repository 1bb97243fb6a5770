"""The shape of a policy file, which is also that of a KubeSchedulerConfiguration."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pilotage.framework.plugin import Arguments

Mode = Literal["advise", "decide", "shadow"]
Percentage = Annotated[int, Field(ge=0, le=100)]
Name = Annotated[str, Field(min_length=1, max_length=253)]


class PluginEntry(Arguments):
    name: Name
    weight: int | None = Field(None, ge=0, lt=2**31, description="Multiplies the plugin's score.")
    on_error: Literal["fail", "skip"] | None = Field(
        None, description="Whether a failure fails the pod's attempt, or leaves the plugin out."
    )
    timeout_seconds: float | None = Field(
        None, gt=0, le=600, description="How long one call of the plugin may compute. Default 1."
    )
    audit: bool | None = Field(
        None, description="Only report what the plugin would refuse or prefer, and change nothing."
    )


class PluginSet(Arguments):
    enabled: list[PluginEntry] = []
    disabled: list[PluginEntry] = Field([], description="The name * disables all the defaults.")


class Plugins(Arguments):
    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()
    # Of Kubernetes 1.36 and later. They are only passed on.
    placement_generate: PluginSet = PluginSet()
    placement_feasible: PluginSet = PluginSet()
    placement_score: PluginSet = PluginSet()
    pod_group_post_filter: PluginSet = PluginSet()

    def by_point(self) -> dict[str, PluginSet]:
        fields = type(self).model_fields.items()
        return {str(field.alias): getattr(self, name) for name, field in fields}


class PluginConfig(Arguments):
    name: Name
    args: dict[str, Any] = {}


class ProfileEntry(Arguments):
    scheduler_name: Name = "default-scheduler"
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: Plugins = Plugins()
    plugin_config: list[PluginConfig] = []


class LeaderElection(Arguments):
    leader_elect: bool | None = None
    lease_duration: str | None = None
    renew_deadline: str | None = None
    retry_period: str | None = None
    resource_lock: str | None = None
    resource_name: str | None = None
    resource_namespace: str | None = None


class ClientConnection(Arguments):
    kubeconfig: str | None = None
    accept_content_types: str | None = None
    content_type: str | None = None
    qps: int | float | None = None
    burst: int | None = None


class SchedulerSettings(Arguments):
    """What is passed on to kube-scheduler as it is."""

    percentage_of_nodes_to_score: Percentage | None = None
    parallelism: int | None = Field(None, gt=0)
    pod_initial_backoff_seconds: int | None = Field(None, gt=0)
    pod_max_backoff_seconds: int | None = Field(None, gt=0)
    leader_election: LeaderElection | None = None
    client_connection: ClientConnection | None = None
    enable_profiling: bool | None = None
    enable_contention_profiling: bool | None = None
    delay_cache_until_active: bool | None = None


class PolicyFile(SchedulerSettings):
    """A Pilotage policy."""

    api_version: Literal["pilotage/v1", "kubescheduler.config.k8s.io/v1"] = "pilotage/v1"
    kind: Literal["Policy", "KubeSchedulerConfiguration"] = "Policy"
    mode: Mode = Field("advise", description="Whether Pilotage advises, decides or only watches.")
    load: list[str] = Field([], description="Python files of plugins, relative to this file.")
    take_over: list[Name] = Field([], description="Plugins that kube-scheduler stops running.")
    pass_on: list[Name] = Field(
        [], description="Plugins that your kube-scheduler has, and that Pilotage does not know."
    )
    extender_weight: int = Field(
        5,
        gt=0,
        le=1000,
        description="In advise mode, Pilotage's weight beside the built-in scores.",
    )
    annotate_decisions: bool = Field(
        True, description="Write pilotage/decision, with the scores, on each pod that is bound."
    )
    record_events: bool = Field(
        True, description="Tell waiting pods and victims why, in at most four Events a second."
    )
    profiles: list[ProfileEntry] = []
    extenders: list[dict[str, Any]] = Field([], description="Other extenders, to pass on.")
