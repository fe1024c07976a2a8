// A stand-in for libnvrtc: builds a kernel's source as host C++. STAND_IN_FOLDER is where prelude.h is.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>

#include "machine.h"

namespace fs = std::filesystem;

namespace {

enum Result { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6 };

struct Program {
    std::string name, source, log, image;
    std::map<std::string, std::string> headers;
};

std::string read(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

void write(const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
}

// Points dynamic shared arrays at the driver's block, and adds for each kernel an entry that unpacks its parameters.
std::string translate(const std::string& source) {
    static const std::regex dynamic(R"(extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([\w ]+?)\s+(\w+)\s*\[\s*\])");
    static const std::regex kernel(R"(__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\s*\()");
    std::string text = std::regex_replace(source, dynamic, "$1* $2 = ($1*)stand_in::machine->dynamic_shared");
    for (std::sregex_iterator found(source.begin(), source.end(), kernel), end; found != end; ++found) {
        text += found->format(
            "\nextern \"C\" void stand_in_entry_$1(stand_in::Machine* m, void** p) { stand_in::call($1, m, p); }"
            "\nextern \"C\" const size_t stand_in_count_$1 = stand_in::count($1);");
    }
    return text + "\n";
}

bool run(std::vector<std::string> command, const fs::path& log) {
    std::vector<char*> argv;
    for (auto& word : command) argv.push_back(word.data());
    argv.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = 1;
    if (posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

Result copy_out(char* to, const std::string& from, size_t bytes) {
    std::memcpy(to, from.c_str(), bytes);
    return SUCCESS;
}

}  // namespace

extern "C" {

Result nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 0, SUCCESS; }

const char* nvrtcGetErrorString(Result result) {
    return result == COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INVALID_OPTION";
}

Result nvrtcCreateProgram(Program** made, const char* source, const char* name, int count, const char* const* headers,
                          const char* const* names) {
    *made = new Program{name, source, {}, {}, {}};
    for (int at = 0; at < count; ++at) (*made)->headers[names[at]] = headers[at];
    return SUCCESS;
}

Result nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    std::vector<std::string> command = {"g++", "-shared", "-fPIC", "-O1", "-std=c++17", "-fno-strict-aliasing",
                                        "-Wl,-Bsymbolic", "-nostdlib", "-include", STAND_IN_FOLDER "/prelude.h"};
    for (const std::string option : std::vector<const char*>(options, options + count)) {
        if (option.starts_with("-D")) {
            command.push_back(option);
        } else if (option != "--std=c++17" && !option.starts_with("--gpu-architecture=sm_")) {
            return INVALID_OPTION;
        }
    }
    std::string pattern = fs::temp_directory_path() / "stand-in-XXXXXX";
    const fs::path folder = mkdtemp(pattern.data()), sources = folder / "src";
    for (const auto& [name, text] : program->headers) write(sources / name, text);
    write(sources / program->name, translate(program->source));
    command.insert(command.end(), {"-I", sources, "-x", "c++", sources / program->name, "-o", folder / "kernel.so"});
    const bool built = run(command, folder / "log");
    program->log = read(folder / "log");
    const std::string library = read(folder / "kernel.so");
    const stand_in::ImageHeader header{stand_in::ImageHeader::MAGIC, library.size()};
    program->image = std::string(reinterpret_cast<const char*>(&header), sizeof header) + library;
    fs::remove_all(folder);
    return built ? SUCCESS : COMPILATION;
}

Result nvrtcGetProgramLogSize(Program* program, size_t* bytes) { return *bytes = program->log.size() + 1, SUCCESS; }
Result nvrtcGetProgramLog(Program* program, char* to) { return copy_out(to, program->log, program->log.size() + 1); }
Result nvrtcGetCUBINSize(Program* program, size_t* bytes) { return *bytes = program->image.size(), SUCCESS; }
Result nvrtcGetCUBIN(Program* program, char* to) { return copy_out(to, program->image, program->image.size()); }
Result nvrtcDestroyProgram(Program** program) { return delete *program, *program = nullptr, SUCCESS; }
}
