from tests.training.fixtures import small_model, smoke_task, task_with  # noqa: F401
