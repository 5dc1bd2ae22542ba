from defectfarm.cli import main

main()
