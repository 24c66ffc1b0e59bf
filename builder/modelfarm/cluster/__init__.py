"""A store that machines share, and a farm of many hosts. It needs the `cluster` extra."""

from importlib.util import find_spec

from modelfarm.core.errors import UsageError

if not all(map(find_spec, ("cryptography", "distributed", "obstore"))):
    raise UsageError("shared stores and clusters need more packages.\nInstall modelfarm with its `cluster` extra.")
