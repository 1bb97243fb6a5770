"""`pilotage check`."""

from pilotage.cli import options
from pilotage.cli.source import Source
from pilotage.cli.terminal import console, styled
from pilotage.framework.policy import load_policy


def check(config: options.Config = None) -> None:
    """Test a policy: its keys, its plugins and their arguments.

    \b
    Example:
      pilotage check --config policy.yaml
    """
    policy, out = load_policy(config), console()
    Source(demo=True).engine(policy)
    out.print(
        styled(f"{config or 'The default policy'} is valid. Its mode is {policy.mode}.", "green")
    )
    for profile in policy.profiles:
        scores = (f"{name} x{profile.plugins[name].weight}" for name in profile.points["score"])
        out.print(styled(f"Profile {profile.name}", "bold"))
        out.print(styled(f"  filter: {', '.join(profile.points['filter']) or 'none'}"))
        out.print(styled(f"  score: {', '.join(scores) or 'none'}"))
