telquel_layer(base USES fmt::fmt nlohmann_json::nlohmann_json PkgConfig::HWLOC Threads::Threads)
