"""Back ends that hold nothing. They run in the services' own virtual environment."""
