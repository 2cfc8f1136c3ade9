#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include <google/protobuf/message.h>
#include <google/protobuf/reflection.h>
#include <onnx/onnx_pb.h>

#include <dodiff/error.h>

#include "graph/io/ddg_header.h"
#include "proto/dodiff_model.pb.h"
#include "proto/tensorflow_graph.pb.h"
#include "tests/fuzz/dice.h"

namespace dodiff::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

std::unique_ptr<Message> parsed(std::string_view reader, std::string_view bytes) {
  std::unique_ptr<Message> message;
  if (reader == "graph") message = std::make_unique<proto::Model>();
  if (reader == "onnx") message = std::make_unique<onnx::ModelProto>();
  if (reader == "tensorflow") message = std::make_unique<tensorflow::wire::Graph>();
  return message && message->ParseFromString(bytes) ? std::move(message) : nullptr;
}

template <class T>
struct Accessors {
  T (Reflection::*get)(const Message&, const FieldDescriptor*) const;
  void (Reflection::*set)(Message*, const FieldDescriptor*, T) const;
};

/// A field of a message, or one item of a repeated field. An index past the items stands for a new one.
struct Place {
  const Reflection& reflection() const { return *owner->GetReflection(); }
  int count() const { return reflection().FieldSize(*owner, field); }

  Message& message() const {
    if (!field->is_repeated()) return *reflection().MutableMessage(owner, field);
    return *(index < count() ? reflection().MutableRepeatedMessage(owner, field, index)
                             : reflection().AddMessage(owner, field));
  }

  template <class T>
  T get(Accessors<T> single) const {
    if (!field->is_repeated()) return (reflection().*single.get)(*owner, field);
    return index < count() ? reflection().GetRepeatedFieldRef<T>(*owner, field).Get(index) : T();
  }

  template <class T>
  void set(Accessors<T> single, const T& value) const {
    if (!field->is_repeated()) return (reflection().*single.set)(owner, field, value);
    const auto items = reflection().GetMutableRepeatedFieldRef<T>(owner, field);
    index < count() ? items.Set(index, value) : items.Add(value);
  }

  Message* owner;
  const FieldDescriptor* field;
  int index = 0;
};

/// The places that hold something. A long list of numbers counts only with its first few.
void listPlaces(Message& message, std::vector<Place>& places) {
  constexpr int kMostNumbers = 8;
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    const bool nests = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    for (int index = 0; index < (nests ? count : std::min(count, kMostNumbers)); ++index) {
      places.push_back({&message, field, index});
      if (nests) listPlaces(places.back().message(), places);
    }
  }
}

class Mutator {
 public:
  Mutator(Message& donor, uint64_t seed) : dice_(seed) { listPlaces(donor, donations_); }

  void change(Message& root) {
    do {
      std::vector<Place> places;
      listPlaces(root, places);
      if (!places.empty()) change(dice_.among(places));
    } while (dice_.percent(40));
  }

 private:
  void change(Place place) {
    if (dice_.percent(15)) return remove(place);
    if (dice_.percent(10)) {
      const google::protobuf::Descriptor& type = *place.owner->GetDescriptor();
      place = {place.owner, type.field(static_cast<int>(dice_.below(type.field_count())))};
    }
    if (place.field->is_repeated() && dice_.percent(20)) place.index = place.count();
    overwrite(place);
  }

  static void remove(const Place& place) {
    if (!place.field->is_repeated()) return place.reflection().ClearField(place.owner, place.field);
    for (int i = place.index + 1; i < place.count(); ++i)
      place.reflection().SwapElements(place.owner, place.field, i - 1, i);
    place.reflection().RemoveLast(place.owner, place.field);
  }

  void overwrite(const Place& place) {
    switch (place.field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return changeNumber<int32_t>(place, {&Reflection::GetInt32, &Reflection::SetInt32});
      case FieldDescriptor::CPPTYPE_INT64:
        return changeNumber<int64_t>(place, {&Reflection::GetInt64, &Reflection::SetInt64});
      case FieldDescriptor::CPPTYPE_UINT32:
        return changeNumber<uint32_t>(place, {&Reflection::GetUInt32, &Reflection::SetUInt32});
      case FieldDescriptor::CPPTYPE_UINT64:
        return changeNumber<uint64_t>(place, {&Reflection::GetUInt64, &Reflection::SetUInt64});
      case FieldDescriptor::CPPTYPE_FLOAT:
        return changeNumber<float>(place, {&Reflection::GetFloat, &Reflection::SetFloat});
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return changeNumber<double>(place, {&Reflection::GetDouble, &Reflection::SetDouble});
      case FieldDescriptor::CPPTYPE_BOOL:
        return place.set<bool>({&Reflection::GetBool, &Reflection::SetBool}, dice_.percent(50));
      case FieldDescriptor::CPPTYPE_ENUM:
        return place.set<int>({&Reflection::GetEnumValue, &Reflection::SetEnumValue}, enumerator(*place.field));
      case FieldDescriptor::CPPTYPE_STRING:
        return changeText(place);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (const std::optional<Place> source = donationFor(place)) place.message().CopyFrom(source->message());
    }
  }

  std::optional<Place> donationFor(const Place& place) {
    std::vector<Place> alike;
    std::ranges::copy_if(donations_, std::back_inserter(alike),
                         [&](const Place& at) { return at.field == place.field; });
    return alike.empty() ? std::nullopt : std::optional(dice_.among(alike));
  }

  int enumerator(const FieldDescriptor& field) {
    return field.enum_type()->value(static_cast<int>(dice_.below(field.enum_type()->value_count())))->number();
  }

  /// Mostly a small one, and otherwise one near a power of two.
  int64_t integer() {
    if (dice_.percent(70)) return static_cast<int64_t>(dice_.below(20)) - 3;
    const uint64_t power = uint64_t{1} << dice_.among(std::array{5, 6, 8, 12, 16, 31, 32, 40, 61, 62, 63});
    return static_cast<int64_t>((dice_.percent(70) ? power : -power) + dice_.below(3) - 1);
  }

  template <class T>
  void changeNumber(const Place& place, Accessors<T> accessors) {
    auto number = static_cast<T>(integer());
    if constexpr (std::is_floating_point_v<T>) {
      if (dice_.percent(50)) number *= dice_.among(std::array<T, 5>{0.3F, 1e-30F, 1e30F, INFINITY, NAN});
    }
    place.set(accessors, number);
  }

  /// Takes another text, or changes a size in a type such as "f32[2,3]", or an element in a tensor's bytes.
  void changeText(const Place& place) {
    const Accessors<std::string> accessors{&Reflection::GetString, &Reflection::SetString};
    std::string text = place.get(accessors);
    if (place.field->type() == FieldDescriptor::TYPE_BYTES && text.size() >= sizeof(int64_t) && dice_.percent(70)) {
      const int64_t number = integer();
      std::memcpy(&text[dice_.below(text.size() / sizeof number) * sizeof number], &number, sizeof number);
    } else if (text.ends_with(']') && dice_.percent(70)) {
      const size_t end = text.find_first_of(",]", dice_.below(text.size()));
      const size_t begin = end == 0 ? 0 : text.find_last_of("[,", end - 1) + 1;
      text.replace(begin, end - begin, std::to_string(integer()) + (dice_.percent(20) ? ",2" : ""));
    } else if (const std::optional<Place> source = donationFor(place)) {
      text = source->get(accessors);
    }
    place.set(accessors, text);
  }

  Dice dice_;
  std::vector<Place> donations_;
};

}  // namespace

FileParts partsOf(std::string_view bytes) try {
  if (!DdgHeader::isAtStartOf(bytes)) return {bytes};
  const DdgHeader header = DdgHeader::parse(bytes);
  if (header.fileBytes() != bytes.size()) return {bytes};
  return {bytes.substr(DdgHeader::kBytes, header.messageBytes), bytes.substr(header.weightsOffset())};
} catch (const Error&) {
  return {bytes};
}

std::optional<std::string> withChangedFields(std::string_view reader, std::string_view bytes, std::string_view donor,
                                             uint64_t seed) {
  const FileParts parts = partsOf(bytes);
  const std::unique_ptr<Message> message = parsed(reader, parts.message);
  const std::unique_ptr<Message> other = parsed(reader, partsOf(donor).message);
  if (!message || !other) return std::nullopt;
  Mutator(*other, seed).change(*message);
  if (!parts.weights) return message->SerializeAsString();
  return withDdgHeader(message->SerializeAsString(), parts.weights->size()).append(*parts.weights);
}

}  // namespace dodiff::test
