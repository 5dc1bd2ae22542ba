"""Random weights in the backbones' real files, for checks that must not download."""

import timm
import torch
from safetensors.torch import save_file
from torchvision.models import vgg

from defectfarm.models.pretrained import CONVNEXT_ATTO, DINOV2, RESNET18, VGG16

TINY_CNN, TINY_VIT = "timm/test_resnet.r160_in1k", "timm/test_vit.r160_in1k"


def write_untrained_weights(folder):
    torch.manual_seed(0)
    convolutions = torch.nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])})
    for weight in convolutions.parameters():
        if weight.dim() > 1:
            torch.nn.init.kaiming_normal_(weight)
    transformer = timm.create_model(DINOV2.removeprefix("timm/"), init_values=1.0)
    residual = timm.create_model(RESNET18.removeprefix("timm/"), zero_init_last=False)
    networks = {VGG16: convolutions, DINOV2: transformer, RESNET18: residual}
    networks |= {
        name: timm.create_model(name.removeprefix("timm/"))
        for name in (TINY_CNN, TINY_VIT, CONVNEXT_ATTO)
    }
    for name, network in networks.items():
        (folder / name).mkdir(parents=True)
        save_file(network.state_dict(), folder / name / "model.safetensors")
    return folder
