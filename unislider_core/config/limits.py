"""Input limits. Input past a limit is rejected before any work starts."""

MAX_PIXELS = 160_000_000
MAX_ASPECT_RATIO = 32
MAX_FILE_BYTES = 2_000_000_000
MAX_INSTRUCTION_LENGTH = 2000  # characters
MAX_REFERENCES = 4
MAX_LORA_SCALE = 100
MIN_VALUE = -0.5
MAX_VALUE = 1.5
MAX_FRAMES = 101
MAX_ANIMATION_FRAMES = 1000
MAX_BATCH_BYTES = 1_000_000_000  # larger batches and sheets shrink
