"""Models that tell good from defective when defects are rare. Add one with a line here."""

from defectfarm.models.recognisers.base import Recogniser
from defectfarm.models.recognisers.clusters import AutoencoderClusters, VggClusters
from defectfarm.models.recognisers.compact import CompactRecogniser
from defectfarm.models.recognisers.heads import AutoencoderMlp, VggHead
from defectfarm.models.recognisers.patches import PatchRecogniser

RECOGNISERS: dict[str, type[Recogniser]] = {
    "default": PatchRecogniser,
    "compact": CompactRecogniser,
    "autoencoder_mlp": AutoencoderMlp,
    "vgg16": VggHead,
    "autoencoder_kmeans": AutoencoderClusters,
    "vgg16_kmeans": VggClusters,
}
