"""Names that one of Podyard's programs writes and another reads."""

# The resource that counts whole GPUs.
GPU = "nvidia.com/gpu"

# In the output path of a job's task, this stands for the task's index.
TASK_INDEX = "{index}"

# The annotation of a pod whose working folder is merely where its submitter happened to be.
INHERITED_FOLDER = "podyard/inherited-working-dir"

# The trailer of an UNAVAILABLE after which a client should try the same server again.
RETRY_HERE = "podyard-retry-here"
