"""Snakemake's executor `podyard`. Snakemake finds it by this package's name.

Every run of Snakemake imports it, whatever the executor, so nothing here loads gRPC until used.
"""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_podyard._executor import Executor
from snakemake_executor_plugin_podyard._settings import ExecutorSettings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_default_storage_provider_args=True,
    pass_default_resources_args=True,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
