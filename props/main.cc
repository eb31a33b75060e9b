#include "props/cli/commands.h"

int main(int argc, char** argv) { return derail::cli::run(argc, argv); }
