"""`ray start`, with its options, that sends no statistics and asks no cloud metadata address."""

import sys

from defectfarm.farm.startup import start_node

if __name__ == "__main__":
    start_node(sys.argv[1:])
