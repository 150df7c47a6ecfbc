import sys

from jaxgemm._cli import main

sys.exit(main())
