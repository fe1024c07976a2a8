// Translates the instructions of one `asm` statement. To emulate another instruction, add a row to MEANINGS.
#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "translate.h"

namespace stand_in {
namespace {

// An opcode and its operands' shape (`.` for one, `[` for an address, a digit for a vector's length), then C++ in
// which `$a` is the first operand, `$b` the second, and `$*` all of them. A vector counts as its elements.
constexpr const char* MEANINGS[][2] = {
    {"cvt.f32.f16 ..", "$a = bits(f16($b))"},
    {"cvt.f32.bf16 ..", "$a = bits(bf16($b))"},
    {"cvt.rn.f16.f32 ..", "$a = to_f16(f32($b))"},
    {"cvt.rn.bf16.f32 ..", "$a = to_bf16(f32($b))"},
    {"cvt.rn.f16x2.f32 ...", "$a = to_f16(f32($b)) << 16 | to_f16(f32($c))"},
    {"cvt.rn.bf16x2.f32 ...", "$a = to_bf16(f32($b)) << 16 | to_bf16(f32($c))"},
    {"cvt.rna.tf32.f32 ..", "$a = to_tf32(f32($b))"},
    {"cvta.to.shared.u64 ..", "$a = machine->shared_address((const void*)$b)"},
    {"cvt.u32.u64 ..", "$a = unsigned($b)"},
    {"mov.b32 ..", "$a = $b"},
    {"mov.b32 2.", "$a = $c & 0xffff, $b = $c >> 16 & 0xffff"},
    {"mov.b32 .2", "$a = ($c & 0xffff) << 16 | ($b & 0xffff)"},
    {"setp.ne.b32 ...", "$a = unsigned($b) != unsigned($c)"},
    {"setp.eq.b32 ...", "$a = unsigned($b) == unsigned($c)"},
    {"ex2.approx.f32 ..", "$a = bits(exp2f(f32($b)))"},
    {"ex2.approx.ftz.f32 ..", "$a = bits(f32($b) < -126 ? 0 : exp2f(f32($b)))"},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 4424", "mma(Format::F16, $*)"},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 4424", "mma(Format::BF16, $*)"},
    {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 4424", "mma(Format::TF32, $*)"},
    {"ldmatrix.sync.aligned.m8n8.x1.shared.b16 1[", "ldmatrix(false, $b, $a)"},
    {"ldmatrix.sync.aligned.m8n8.x2.shared.b16 2[", "ldmatrix(false, $c, $a, $b)"},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 4[", "ldmatrix(false, $e, $a, $b, $c, $d)"},
    {"ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 1[", "ldmatrix(true, $b, $a)"},
    {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 2[", "ldmatrix(true, $c, $a, $b)"},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 4[", "ldmatrix(true, $e, $a, $b, $c, $d)"},
    {"cp.async.ca.shared.global [[.", "cp_async($*, $c)"},
    {"cp.async.cg.shared.global [[.", "cp_async($*, $c)"},
    {"cp.async.ca.shared.global [[..", "cp_async($*)"},
    {"cp.async.cg.shared.global [[..", "cp_async($*)"},
    {"cp.async.commit_group ", "machine->commit_copies()"},
    {"cp.async.wait_group .", "machine->wait_for_copies($a)"},
    {"cp.async.wait_all ", "machine->commit_copies(), machine->wait_for_copies(0)"},
};

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

// ptxas takes modifiers in any order, and cache hints change no result.
std::vector<std::string> canonical(const std::string& opcode) {
    std::vector<std::string> parts;
    for (const auto& part : split(opcode, '.')) {
        if (!part.starts_with("L2::")) parts.push_back(part == "shared::cta" ? "shared" : part);
    }
    if (parts[0] == "ldmatrix") std::ranges::sort(parts);
    return parts;
}

// Gives a register a name that cannot hide one of the kernel's, and leaves a number as it is.
std::string operand(const std::string& text) {
    if (const size_t plus = text.find('+'); plus != text.npos) {
        return "(" + operand(text.substr(0, plus)) + " + " + operand(text.substr(plus + 1)) + ")";
    }
    if (text.starts_with("0f")) return "0x" + text.substr(2);
    if (isdigit(text[0]) || text[0] == '-') return text;
    return "ptx_" + text.substr(text[0] == '%');
}

std::string fill(const std::string& meaning, const std::vector<std::string>& operands) {
    std::string text;
    for (size_t at = 0; at < meaning.size(); ++at) {
        if (meaning[at] != '$') {
            text += meaning[at];
        } else if (meaning[++at] != '*') {
            text += operands[meaning[at] - 'a'];
        } else {
            for (const auto& each : operands) text += (&each == &operands[0] ? "" : ", ") + each;
        }
    }
    return text + "; ";
}

std::string instruction(const std::string& text) {
    std::istringstream words(text);
    std::string opcode, rest, shape, code;
    if (!(words >> opcode)) return "";
    if (opcode[0] == '@') {
        const bool negated = opcode[1] == '!';
        code = (negated ? "if (!" : "if (") + operand(opcode.substr(1 + negated)) + ") ";
        words >> opcode;
    }
    if (std::string type; opcode == ".reg") words >> type;
    for (std::string word; words >> word;) rest += word;
    std::vector<std::string> operands;
    bool in_vector = false;
    for (std::string part : split(rest, ',')) {
        if (in_vector) ++shape.back();
        else shape += part.starts_with('{') ? '1' : part.starts_with('[') ? '[' : '.';
        in_vector = (in_vector || part.starts_with('{')) && !part.ends_with('}');
        std::erase_if(part, [](char letter) { return std::string_view("{}[]").find(letter) != std::string::npos; });
        operands.push_back(operand(part));
    }
    if (opcode == ".reg") return fill("Register $*", operands);
    for (const auto& [form, meaning] : MEANINGS) {
        const std::string known = form;
        const size_t space = known.find(' ');
        if (known.substr(space + 1) == shape && canonical(known.substr(0, space)) == canonical(opcode)) {
            return code + fill(meaning, operands);
        }
    }
    throw std::runtime_error("the stand-in does not emulate `" + opcode + " " + rest + "`");
}

}  // namespace

std::string translate_ptx(const std::string& code) {
    std::string text;
    for (const std::string& statement : split(code, ';')) {
        // Braces before an instruction open and close scopes, in PTX as in C++.
        const size_t start = std::min(statement.find_first_not_of("{} "), statement.size());
        text += statement.substr(0, start) + instruction(statement.substr(start));
    }
    return text;
}

}  // namespace stand_in
