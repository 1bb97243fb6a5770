"""Keeping slow work that finds nothing from crowding out decisions.

In a busy cluster something has always changed, so what is known not to work is never quite current.
"""

# Work that takes less than this is simply done again.
QUICK_SECONDS = 0.02
# Slower work gets a tenth of the time.
REST_FOR_EACH_SECOND = 9


def rest_until(started: float, now: float) -> float:
    """When work that has just ended may be done again."""
    spent = now - started
    return now + REST_FOR_EACH_SECOND * spent if spent > QUICK_SECONDS else 0
