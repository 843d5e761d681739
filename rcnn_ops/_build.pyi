version: str
cuda_architectures: str
library_suffix: str

def cpu_isas() -> list[str]: ...
