"""The numerical fits that tasks, features and models share. They know arrays alone."""
