"""The node agent behind `podyard agent`. Not a public interface.

The agent process (`main`, `host`) turns each bound pod into a launch spec (`spec_builder`), writes
that to a record (`record`), and hands it to a supervisor process (`supervisor_pool`). A supervisor
(`supervisor`) runs several attempts (`attempt_runner`), whose containers are plain processes
(`process_runner`) or come from Podman or Docker (`container_runner`). Like slurmstepd or a
containerd shim, it outlives the agent, which follows its records (`attempt_watcher`). The two share
only the supervisor's directory (`supervisor_dir`) and the logs (`logs`), both in the agent's state
directory (`state_dir`), from which the next agent adopts the attempts.
"""
