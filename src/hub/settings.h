#pragma once

#include <chrono>
#include <string>

#include "base/os/file.h"

namespace telquel {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  Path cache;         // the folder that holds models--OWNER--NAME
  std::string token;  // sent to the endpoint's own scheme, host and port, and nowhere else
  bool offline = false;

  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;
  // The trusted CA certificates, as a file or a folder. If both are empty, the system's are used.
  Path ca_file;
  Path ca_folder;

  std::chrono::seconds stall_timeout{30};  // the longest wait for a connection or for more bytes
  std::chrono::seconds brief_timeout{3};   // replaces stall_timeout when a cached copy could be used instead
  int retries = 7;  // consecutive retries without progress; their pauses add up to 24 s

  // Reads the variables that huggingface_hub reads; docs/guides/downloads.md lists them. Never throws an
  // Error.
  static HubSettings from_environment();
};

}  // namespace telquel
