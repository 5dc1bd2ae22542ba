#!/usr/bin/env bash
# with_curl.sh ADDRESS MODEL IMAGE PIXEL_X PIXEL_Y
curl --silent --show-error --fail-with-body --retry 3 \
  --header "Authorization: Bearer ${DEFECTFARM_API_KEY:-}" \
  --data-binary "@$3" "$1/v1/models/$2/predict?pixel_x=$4&pixel_y=$5"
