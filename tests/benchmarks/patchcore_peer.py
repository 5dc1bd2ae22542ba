"""anomalib's PatchCore, for an environment of its own: `pip install anomalib`.

It has anomalib's default backbone, layers and size. It prints each test image's score.
    python patchcore_peer.py FILES.json CORESET_SHARE
"""

import json
import sys
import time
from pathlib import Path

import torch
from anomalib.models import Patchcore
from torchvision.io import decode_image

BATCH = 4


def main(files, share):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    patchcore = Patchcore()
    model, transform = patchcore.model, patchcore.pre_processor.transform

    @torch.no_grad()
    def answers(paths):
        for start in range(0, len(paths), BATCH):
            batch = [decode_image(path, "RGB") / 255 for path in paths[start : start + BATCH]]
            yield model(transform(torch.stack(batch)))

    model.train().feature_extractor.eval()
    list(answers(files["good"]))
    model.subsample_embedding(share)
    model.eval()
    began = time.process_time()
    scores = torch.cat([answer.pred_score for answer in answers(files["test"])]).flatten()
    print(json.dumps({"scores": scores.tolist(), "seconds": time.process_time() - began}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), float(sys.argv[2]))
