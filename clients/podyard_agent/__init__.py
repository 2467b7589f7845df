"""The node agent behind `podyard agent`. Not a public interface.

The agent process (`main`, `host`) turns each bound pod into a launch spec (`spec_builder`), and
starts a supervisor process for it (`supervisor_client`). The supervisor (`supervisor`) runs the
pod's containers, as plain processes (`process_runner`) or through Podman or Docker
(`container_runner`). Like slurmstepd or a containerd shim, it outlives the agent. The two share
only the attempt's directory (`attempt_dir`) and its log (`logs`), both in the agent's state
directory (`state_dir`), from which the next agent adopts the attempt.
"""
