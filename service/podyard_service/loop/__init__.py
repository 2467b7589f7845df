"""The scheduler loop, which owns the engine. It commits each step, and then publishes it.

A submitted pod passes through these modules, in this order:
- `scheduler_loop`: a servicer puts its call in the inbox, and waits.
- `steps`: a step applies the calls in the inbox, and has the engine schedule.
- `journal` and `rows`: the engine's changes become one transaction, which the step commits.
- `agent_messages`: after the commit, each Bind goes to the stream of its node's agent.
- `agent_stream`: the Bind waits in an outbox until `AgentService.subscribe` sends it.
"""
