// Polls a reply once a frame, as a Unity or Godot script would. With Mono:
//   mcs GameLoop.cs && LD_LIBRARY_PATH=PREFIX/lib mono GameLoop.exe smollm2.dw
using System;
using System.Runtime.InteropServices;
using System.Threading;

static class Drywood {
  const string Library = "drywood_shared";
  const UnmanagedType Utf8 = UnmanagedType.LPUTF8Str;
  public const int None = 0, End = 1, Text = 2;

  [DllImport(Library)] public static extern IntPtr drywood_model_open(
      [MarshalAs(Utf8)] string path, [MarshalAs(Utf8)] string options, out IntPtr model);
  [DllImport(Library)] public static extern IntPtr drywood_engine_create(
      IntPtr model, [MarshalAs(Utf8)] string options, out IntPtr engine);
  [DllImport(Library)] public static extern IntPtr drywood_engine_submit(
      IntPtr engine, [MarshalAs(Utf8)] string request, IntPtr adapter, out IntPtr reply);
  [DllImport(Library)] public static extern IntPtr drywood_reply_next(
      IntPtr reply, int timeoutMs, out int kind, out IntPtr text, IntPtr size);
  [DllImport(Library)] public static extern void drywood_reply_free(IntPtr reply);
  [DllImport(Library)] public static extern void drywood_engine_free(IntPtr engine);
  [DllImport(Library)] public static extern void drywood_model_free(IntPtr model);
  [DllImport(Library)] static extern IntPtr drywood_error_message(IntPtr error);
  [DllImport(Library)] static extern void drywood_error_free(IntPtr error);

  public static void Check(IntPtr error) {
    if (error == IntPtr.Zero) return;
    string message = Marshal.PtrToStringUTF8(drywood_error_message(error));
    drywood_error_free(error);
    throw new InvalidOperationException(message);
  }
}

static class GameLoop {
  const string Request = @"{
    ""messages"": [{""role"": ""user"", ""content"": ""Write this order as JSON: 3 oak logs""}],
    ""temperature"": 0,
    ""json_schema"": {""type"": ""object"", ""additionalProperties"": false,
      ""properties"": {""wood"": {""enum"": [""oak"", ""pine"", ""birch""]},
                       ""logs"": {""type"": ""integer"", ""minimum"": 1, ""maximum"": 99}},
      ""required"": [""wood"", ""logs""]}}";

  // Takes what has arrived, and never waits. False once the reply has ended.
  static bool Update(IntPtr reply) {
    while (true) {
      Drywood.Check(Drywood.drywood_reply_next(reply, 0, out int kind, out IntPtr text, IntPtr.Zero));
      if (kind == Drywood.Text) Console.Write(Marshal.PtrToStringUTF8(text));
      if (kind == Drywood.None || kind == Drywood.End) return kind == Drywood.None;
    }
  }

  static int Main(string[] args) {
    IntPtr model = IntPtr.Zero, engine = IntPtr.Zero, reply = IntPtr.Zero;
    try {
      Drywood.Check(Drywood.drywood_model_open(args.Length > 0 ? args[0] : "smollm2.dw", null, out model));
      Drywood.Check(Drywood.drywood_engine_create(model, @"{""low_priority"": true}", out engine));
      Drywood.Check(Drywood.drywood_engine_submit(engine, Request, IntPtr.Zero, out reply));
      while (Update(reply)) Thread.Sleep(16);  // The rest of the frame.
      return 0;
    } catch (InvalidOperationException problem) {
      Console.Error.WriteLine(problem.Message);
      return 1;
    } finally {
      Drywood.drywood_reply_free(reply);
      Drywood.drywood_engine_free(engine);
      Drywood.drywood_model_free(model);
    }
  }
}
