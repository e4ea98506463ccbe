"""Does for the tasks of a `distributed` worker what `tasks.py` does for the local schedulers'."""

from distributed import worker

from xarrgpu._dask.tasks import disowning_checks

worker._run_task_simple = disowning_checks(worker._run_task_simple)
