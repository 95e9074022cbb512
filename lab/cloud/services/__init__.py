"""One module per OpenStack project, with `migrate()` and `application()`.

They run in the services' own virtual environment. Their imports are late because importing a project
picks its concurrency back end or reads its configuration.
"""
