"""Recording what a server was asked and on what cluster, and replaying it under another policy."""
