"""python with_tritonclient.py ADDRESS MODEL IMAGE PIXEL_X PIXEL_Y"""

import os
import sys
from pathlib import Path

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput

address, model, image, pixel_x, pixel_y = sys.argv[1:]
files = InferInput("image", [1], "BYTES")
files.set_data_from_numpy(np.array([Path(image).read_bytes()], object))
places = InferInput("position", [1, 2], "INT32")
places.set_data_from_numpy(np.array([[int(pixel_x), int(pixel_y)]], np.int32))

client = InferenceServerClient(address.removeprefix("http://"))
key = {"Authorization": f"Bearer {os.environ.get('DEFECTFARM_API_KEY', '')}"}
result = client.infer(model, [files, places], headers=key)
print(result.as_numpy("label")[0].decode(), "(review)" if result.as_numpy("review")[0] else "")
