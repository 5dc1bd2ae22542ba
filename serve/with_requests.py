"""python with_requests.py ADDRESS MODEL IMAGE PIXEL_X PIXEL_Y"""

import os
import sys
from pathlib import Path

import requests

address, model, image, pixel_x, pixel_y = sys.argv[1:]
reply = requests.post(
    f"{address}/v1/models/{model}/predict",
    files=[("file", (Path(image).name, Path(image).read_bytes()))],  # add more, with a place each
    data={"pixel_x": [pixel_x], "pixel_y": [pixel_y]},
    headers={"Authorization": f"Bearer {os.environ.get('DEFECTFARM_API_KEY', '')}"},
    timeout=30,
)
if not reply.ok:
    sys.exit(reply.text)
for prediction in reply.json()["predictions"]:
    print(prediction["label"], "(review)" if prediction["review"] else "")
