# devices and worker.

inventory:
  _about: The devices of this machine or cluster.
  devices: device[]
  unusable: unusable_device[] -- Accelerators that are plugged in, but that jax cannot use.
  jax: string -- Its version.
  jaxlib: string -- Its version.

device:
  name: string -- What --device takes.
  platform: string
  kind: string
  process: integer -- The process of the cluster that holds it.
  memory_bytes: integer | null -- Null if it is not known.

unusable_device:
  platform: string
  hardware: string
  reason: string
  remedy: string

device_trials:
  _about: How each device did.
  devices: device_trial[]
  scale: number -- What the sum was multiplied by.

device_trial:
  _with: device
  ok: boolean
  transfer: boolean -- Whether arrays came back from it unchanged.
  sum: boolean -- Whether it got the right cross-replica sum.
  faults: string[] -- What went wrong, in words.

server:
  pid: integer
  refusal: string | null -- Why it would not serve this shell. Null if it would.
  python: string | null -- Its interpreter. Null if it does not answer.
  jax: string | null -- Its version. Null if it does not answer.
  idle_seconds: number | null -- How long it waits for a call before it ends.
  served: integer -- The number of calls.
  declined: integer -- The number of calls.
  running: integer -- The number of calls.

started_server:
  _about: The server that is now running.
  started: boolean -- False if it was running already.
  servers: server[]

server_status:
  _about: The servers that are running.
  folder: string -- Where their sockets are.
  servers: server[]

stopped_servers:
  _about: The servers that were stopped.
  servers: server[]
