// usage: generate MODEL PROMPT
#include <telquel/model.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: generate MODEL PROMPT\n";
    return 2;
  }
  try {
    const telquel::Model model(argv[1]);
    telquel::Generation reply =
        model.generate(model.encode(argv[2]), {.max_tokens = 10, .sampling = {.temperature = 0}});
    while (const auto token = reply.next()) std::cout << token->text << std::flush;
    std::cout << '\n';
  } catch (const telquel::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
