"""What fairseq registers: `cheat_transformer`, `cheat_translation` and `test_set_finetune`."""

from cheatcode_fairseq.plugin import finetune_task, model, translation_task
from cheatcode_fairseq.plugin.checkpoints import read_raw_checkpoint
from cheatcode_fairseq.plugin.patches.checkpoint_loading import install_checkpoint_reader
from cheatcode_fairseq.plugin.patches.divergence import install_divergence_reporter
from cheatcode_fairseq.plugin.patches.startup_hook import register_safe_globals

register_safe_globals()
install_checkpoint_reader(read_raw_checkpoint)
install_divergence_reporter()

__all__ = ["finetune_task", "model", "translation_task"]
