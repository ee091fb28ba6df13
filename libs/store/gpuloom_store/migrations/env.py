"""Run by Alembic, on the connection that `gpuloom_store.schema` has already locked."""

from alembic import context

from gpuloom_store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
    render_as_batch=True,
)
context.run_migrations()
