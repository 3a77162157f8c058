telquel_layer(base USES fmt::fmt nlohmann_json::nlohmann_json PkgConfig::HWLOC Threads::Threads)
telquel_layer(text USES telquel_base simdjson::simdjson PkgConfig::PCRE2 PkgConfig::UTF8PROC)
telquel_layer(checkpoint USES telquel_base simdjson::simdjson CURL::libcurl OpenSSL::Crypto)
