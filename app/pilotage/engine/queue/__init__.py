"""Getting waiting pods tried again, when kube-scheduler cannot know that it should."""
