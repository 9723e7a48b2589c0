"""ComfyUI runs this before it imports torch."""

import gc

gc.set_threshold(200_000)  # at the default, automatic collections take 5% of the server's time
