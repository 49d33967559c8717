// Loads the ELF file of a module's kernels, as LLVM's "User Guide for AMDGPU Backend" describes it.
#include <elf.h>

#include <span>

#include "wave.h"

namespace {

constexpr int kGfx942 = 0x4C, kGfx1100 = 0x41, kMetadataNote = 32;

// A value of MessagePack, in which the kernels' arguments are described.
struct Packed {
  uint64_t number = 0;
  std::string text;
  std::vector<Packed> items;  // Those of a map are its keys and values in turn.

  explicit Packed(const uint8_t*& at) {
    auto big_endian = [&](int bytes) {
      uint64_t value = 0;
      while (bytes--) value = value << 8 | *at++;
      return value;
    };
    size_t letters = 0, count = 0;
    if (uint8_t tag = *at++; tag < 0x80 || tag == 0xC2 || tag == 0xC3) number = tag < 0x80 ? tag : tag & 1;
    else if (tag < 0xA0) count = tag < 0x90 ? 2 * (tag & 15) : tag & 15;
    else if (tag < 0xC0) letters = tag & 31;
    else if (tag >= 0xCC && tag <= 0xCF) number = big_endian(1 << (tag - 0xCC));
    else if (tag >= 0xD9 && tag <= 0xDB) letters = big_endian(1 << (tag - 0xD9));
    else if (tag >= 0xDC && tag <= 0xDF) count = big_endian(2 << (tag & 1)) * (tag < 0xDE ? 1 : 2);
    else throw Fault("a value in the metadata that is not understood");
    text.assign(at, at + letters), at += letters;
    while (count--) items.emplace_back(at);
  }

  const Packed* find(const std::string& key) const {
    for (size_t at = 0; at < items.size(); at += 2)
      if (items[at].text == key) return &items[at + 1];
    return nullptr;
  }
};

template <class T>
std::span<const T> table(const uint8_t* elf, uint64_t offset, size_t count) {
  return {reinterpret_cast<const T*>(elf + offset), count};
}

Packed metadata_in(const uint8_t* elf, std::span<const Elf64_Shdr> sections) {
  auto padded = [](size_t bytes) { return (bytes + 3) / 4 * 4; };
  for (const auto& section : sections)
    for (size_t at = 0; section.sh_type == SHT_NOTE && at < section.sh_size;) {
      const auto& note = table<Elf64_Nhdr>(elf, section.sh_offset + at, 1)[0];
      const uint8_t* contents = elf + section.sh_offset + (at += sizeof note + padded(note.n_namesz));
      if (note.n_type == kMetadataNote) return Packed(contents);
      at += padded(note.n_descsz);
    }
  throw Fault("a code object without metadata");
}

}  // namespace

CodeObject::CodeObject(const uint8_t* elf) {
  const auto& header = table<Elf64_Ehdr>(elf, 0, 1)[0];
  int processor = header.e_flags & 0xFF;
  if (std::memcmp(elf, ELFMAG, SELFMAG) || (processor != kGfx942 && processor != kGfx1100))
    throw Fault("only code for gfx942 and gfx1100 is emulated");
  auto sections = table<Elf64_Shdr>(elf, header.e_shoff, header.e_shnum);
  Packed metadata = metadata_in(elf, sections);

  size_t bytes = 0;
  auto segments = table<Elf64_Phdr>(elf, header.e_phoff, header.e_phnum);
  for (const auto& segment : segments) bytes = std::max<size_t>(bytes, segment.p_vaddr + segment.p_memsz);
  if (!allocate(reinterpret_cast<void**>(&image), bytes)) throw std::bad_alloc();
  for (const auto& segment : segments)
    if (segment.p_type == PT_LOAD) std::memcpy(image + segment.p_vaddr, elf + segment.p_offset, segment.p_filesz);

  std::map<std::string, Elf64_Sym> symbols;
  for (const auto& section : sections)
    if (section.sh_type == SHT_DYNSYM)
      for (const auto& symbol : table<Elf64_Sym>(elf, section.sh_offset, section.sh_size / sizeof(Elf64_Sym)))
        symbols[reinterpret_cast<const char*>(elf + sections[section.sh_link].sh_offset + symbol.st_name)] = symbol;

  for (const Packed& described : metadata.find("amdhsa.kernels")->items) {
    std::string name = described.find(".name")->text;
    const uint8_t* descriptor = image + symbols.at(described.find(".symbol")->text).st_value;
    Kernel& kernel = kernels[name] = {name, processor == kGfx1100, descriptor, image + symbols.at(name).st_value, symbols.at(name).st_size};
    if (const Packed* arguments = described.find(".args"))
      for (const Packed& argument : arguments->items)
        kernel.arguments.push_back({argument.find(".value_kind")->text, argument.find(".offset")->number, argument.find(".size")->number});
  }
}
