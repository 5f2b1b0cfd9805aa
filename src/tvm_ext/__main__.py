from tvm_ext.cli import main

main()
