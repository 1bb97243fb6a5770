"""Dynamic resource allocation (DRA): which devices there are, who has them, and who could."""
