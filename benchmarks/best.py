"""The chosen recipes for both shared tasks, through the public interface. Each step resumes."""

from pathlib import Path

import best_comedi
import best_semrel
from common import parser

if __name__ == "__main__":
    options = parser(__doc__, work=False)
    options.add_argument("task", choices=["comedi", "semrel", "stsb"])
    options.add_argument("--split", default="test", help="dev, test or cv")
    options.add_argument(
        "--folds", type=int, choices=range(1, 6), default=5, help="semrel: how many cv scores"
    )
    options.add_argument("--shards", type=Path, required=True)
    options.add_argument("--out", type=Path, required=True)
    options.add_argument("--all-uses", action="store_true", help="comedi: train on all the data")
    options.add_argument("--language", default="eng", help="semrel: the folder's name")
    options.add_argument("--no-fine-tune", dest="fine_tune", action="store_false")
    options.add_argument("--precision", choices=["int8", "bf16", "fp32"], default="int8")
    chosen = options.parse_args()
    (best_comedi if chosen.task == "comedi" else best_semrel).main(chosen)
