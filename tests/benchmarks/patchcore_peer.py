"""anomalib's PatchCore, for an environment of its own: `pip install anomalib`.

It has anomalib's default backbone, layers and size. For each line of JSON that it reads, it prints
the scores of the files `test`. Its bank is a `share` of the patches of the files `good`. For timing
alone, the bank is `patches` random ones.
"""

import json
import sys
import time

import torch
from anomalib.models import Patchcore
from torchvision.io import decode_image

BATCH, WIDTH = 4, 1536


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    patchcore = Patchcore()
    model, transform = patchcore.model, patchcore.pre_processor.transform

    @torch.no_grad()
    def answers(paths):
        for start in range(0, len(paths), BATCH):
            batch = [decode_image(path, "RGB") / 255 for path in paths[start : start + BATCH]]
            yield model(transform(torch.stack(batch)))

    for request in map(json.loads, sys.stdin):
        if "good" in request:
            model.train().feature_extractor.eval()
            list(answers(request["good"]))
            model.subsample_embedding(request["share"])
        else:
            model.memory_bank = torch.rand(request["patches"], WIDTH)
        model.eval()
        began = time.process_time()
        scores = torch.cat([answer.pred_score for answer in answers(request["test"])]).flatten()
        seconds = time.process_time() - began
        print(json.dumps({"scores": scores.tolist(), "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
